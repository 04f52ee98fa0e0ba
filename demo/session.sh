#!/bin/sh
# Starts the toy service in the guest, and plays its clients: three benign, and two hostile.
set -e
echo "FLAG{$(head -c 8 /dev/urandom | od -An -tx8 | tr -d ' ')}" >/tmp/flag
/demo/notes

ask() {
    reply=$(/demo/client "$1")
    printf '%-12.12s -> %.40s\n' "$1" "$reply"
}

ask 'hello Ada'
ask 'note 1'
ask 'note 3'
ask 'note 2'
ask 'hello AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAABBBBBBBB'
