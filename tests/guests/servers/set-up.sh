#!/bin/sh
# What an operator changes after installing Debian's packages. It runs once, unrecorded.
set -e
cd /fixtures
install -m 755 control.sh /usr/local/sbin/control
# Without an init system, invoke-rc.d would refuse what logrotate asks of it.
printf '#!/bin/sh\nexit 0\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d
echo "127.0.0.1 localhost $(hostname)" >/etc/hosts

mkdir -p /www /srv/notes /srv/private
for page in index about news contact prices; do
    seq -f "<p>$page %g</p>" $((${#page} * 20)) >/www/$page.html
done
for note in monday tuesday friday; do
    seq -f "$note note %g" 30 >/srv/notes/$note
done
echo 'FLAG{beside the pages}' >/www/flag
echo 'private key' >/srv/private/keys
# This operator is careless, so that each server can overwrite a page.
chmod 777 /www
chmod 666 /www/news.html
install -d -o www-data /var/lib/guestbook
install -m 644 -o www-data /dev/null /var/lib/guestbook/entries
install -m 755 -D -t /usr/lib/cgi-bin cgi/*
install -m 644 php/* /www

sed -i 's|/var/www/html|/www|' /etc/apache2/sites-available/000-default.conf \
    /etc/nginx/sites-available/default /etc/lighttpd/lighttpd.conf
sed -i 's|<Directory /var/www/>|<Directory /www/>|' /etc/apache2/apache2.conf
a2enmod -q cgid
lighty-enable-mod cgi accesslog
sed -i '/^\tserver_name _;/a location ~ \\.php$ { include snippets/fastcgi-php.conf; fastcgi_pass unix:/run/php/php8.2-fpm.sock; }' \
    /etc/nginx/sites-available/default

cat >>/etc/redis/redis.conf <<END
bind 0.0.0.0
protected-mode no
appendonly yes
enable-protected-configs yes
enable-debug-command yes
enable-module-command yes
END

echo "listen_addresses = '*'" >>/etc/postgresql/15/main/postgresql.conf
echo 'host all all all trust' >>/etc/postgresql/15/main/pg_hba.conf
service postgresql start
su postgres -c 'psql -q -v ON_ERROR_STOP=1' <<END
CREATE EXTENSION dblink;
CREATE TABLE guestbook (id serial PRIMARY KEY, entry text);
CREATE TABLE items AS SELECT id, md5(id::text) AS name, id % 50 AS stock FROM generate_series(1, 2000) id;
ALTER TABLE items ADD PRIMARY KEY (id);
ANALYZE;
END
service postgresql stop
