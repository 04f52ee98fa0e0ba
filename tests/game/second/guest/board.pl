#!/usr/bin/perl
# A CGI program with planted bugs, which Apache runs. It keeps notes in MariaDB.
use strict;
use warnings;

sub read_fields {
    read STDIN, my $body, $ENV{CONTENT_LENGTH} // 0;
    my %fields;
    for my $pair (grep { length } split /&/, "$ENV{QUERY_STRING}&$body") {
        my ($name, $value) = split /=/, $pair, 2;
        $value =~ tr/+/ /;
        $value =~ s/%(..)/chr hex $1/ge;
        $fields{$name} = $value;
    }
    return %fields;
}

my %field = read_fields();

# Most requests need no database, and DBI is slow to load.
sub database {
    require DBI;
    return DBI->connect_cached('dbi:mysql:board;host=127.0.0.1', 'board', '', {RaiseError => 1});
}

sub column {
    my ($query, @values) = @_;
    return join "\n", @{database()->selectcol_arrayref($query, undef, @values)};
}

my %encodings = (
    plain => sub { $_[0] },
    html  => sub { "<!doctype html>\n<html><head><title>The board</title></head><body><pre>$_[0]</pre></body></html>\n" },
    url   => sub { $_[0] =~ s/(.)/sprintf '%%%02X', ord $1/gesr },
    uu    => sub { pack 'u', $_[0] },
);

# Planted bugs: the name may leave the folder, and `open` runs one that ends in a bar.
sub page {
    open my $file, "/srv/pages/$field{name}" or return 'no such page';
    local $/;
    return $encodings{$field{as} // 'plain'}->(scalar <$file>);
}

# Planted bug: the token is not quoted.
sub note {
    if ($ENV{REQUEST_METHOD} eq 'POST') {
        database()->do('INSERT INTO notes VALUES (?, ?, ?)', undef, @field{qw(id token body)});
        return 'stored';
    }
    my $id = database()->quote($field{id});
    return column("SELECT body FROM notes WHERE id = $id AND token = '$field{token}'") || 'refused';
}

my %handlers = (
    '/page' => \&page,
    '/note' => \&note,
    '/echo' => sub { $field{body} },
    '/find' => sub { column('SELECT about FROM topics WHERE name = ?', $field{name}) },
    # Planted bug: nothing checks that this is a number.
    '/topic'  => sub { column("SELECT about FROM topics WHERE number = $field{name}") },
    '/digest' => sub { column('SELECT SHA2(body, 256) FROM notes WHERE id = ?', $field{id}) },
    '/quote'  => sub { my $word = quotemeta $field{name}; scalar `echo hello $word` },
);

my $reply = $handlers{$ENV{PATH_INFO}}->();
print "Content-Type: text/html\r\n\r\n", $reply;
