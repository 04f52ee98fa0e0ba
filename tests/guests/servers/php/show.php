<?php
// Shows a note. Its flaw: the name may lead out of the folder.
if (@readfile('/srv/notes/' . $_SERVER['QUERY_STRING']) === false) {
    echo error_get_last()['message'];
}
