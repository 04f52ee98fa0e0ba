<?php
// Counts the lines of the notes that have a word.
$word = escapeshellarg($_SERVER['QUERY_STRING']);
echo shell_exec("cat /srv/notes/monday /srv/notes/friday | grep -c -e $word"), "lines\n";
