<?php
// Shows the guest book.
readfile('/var/lib/guestbook/entries');
echo "end\n";
