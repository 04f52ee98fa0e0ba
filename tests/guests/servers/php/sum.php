<?php
// Adds numbers. Its flaw: the query is evaluated.
eval('$total = ' . rawurldecode($_SERVER['QUERY_STRING']) . ';');
echo "total $total\n";
