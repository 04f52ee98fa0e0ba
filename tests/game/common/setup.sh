# shellcheck shell=sh
# What the start scripts of both games use.

as() {
    user=$1
    shift
    setpriv --reuid "$user" --regid "$(id -g "$user")" --clear-groups "$@"
}

# Fills a folder with the pages that anybody may read.
write_pages() {
    for page in about help news; do
        seq -f "Line %g of the page called $page." 12 >"$1/$page"
    done
}

wait_for_ports() {
    for port; do
        until grep -qs ":$(printf %04X "$port") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; do sleep 1; done
    done
}
