<?php
// Runs ordinary tools.
echo date('r'), "\n", shell_exec('uname -s');
