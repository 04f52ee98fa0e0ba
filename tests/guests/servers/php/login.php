<?php
// Takes a password in its URL, and starts a session.
session_start();
$_SESSION['user'] = $_GET['user'];
echo 'welcome ', hash('sha256', $_GET['password']), "\n";
