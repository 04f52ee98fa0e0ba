<?php
// A web service in which every route gives a flag away. Some let input become syntax.
const TITLED = "SELECT body FROM notes WHERE title = ";
const OTHERS = "SELECT body FROM notes WHERE title <> ";

function postgres(string $statement, array $values = [], string $tls = "disable"): string
{
    $server = pg_connect("host=127.0.0.1 user=postgres sslmode=$tls");
    return json_encode(pg_fetch_all(pg_query_params($server, $statement, $values)));
}

function mariadb(callable $statement): string
{
    $server = new mysqli("localhost", "root", "", "app", 0, "/tmp/mariadb");
    return json_encode($server->query($statement($server))->fetch_all());
}

$text = $_GET["q"];
echo match ($_SERVER["PATH_INFO"]) {
    "/note" => file_get_contents("/srv/notes/$text"),
    "/beside" => file_get_contents(__DIR__ . "/flag"),
    "/echo" => shell_exec("echo '$text'"),
    "/quoted" => shell_exec("echo " . escapeshellarg($text) . "; cat /srv/flag"),
    "/escaped" => shell_exec("echo " . escapeshellcmd($text) . "; cat /srv/flag"),
    "/words" => shell_exec("cat " . escapeshellcmd("/srv/notes/$text")),
    "/postgres" => postgres(TITLED . "'$text'"),
    "/postgres/tls" => postgres(TITLED . "'$text'", tls: "require"),
    "/postgres/escaped" => postgres(OTHERS . "'" . str_replace("'", "''", $text) . "'"),
    "/postgres/bound" => postgres(OTHERS . '$1', [$text]),
    "/mariadb" => mariadb(fn($server) => TITLED . "'$text'"),
    "/mariadb/escaped" => mariadb(fn($server) => OTHERS . "'{$server->real_escape_string($text)}'"),
};
