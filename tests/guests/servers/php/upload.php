<?php
// Measures an upload, which PHP keeps in a file with a temporary name.
echo strlen(file_get_contents($_FILES['file']['tmp_name'])), " bytes\n";
