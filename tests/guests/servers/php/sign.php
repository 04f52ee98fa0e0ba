<?php
// Adds the posted line to the guest book.
$entry = file_get_contents('php://input');
file_put_contents('/var/lib/guestbook/entries', "$entry\n", FILE_APPEND | LOCK_EX);
echo "signed\n";
