<?php
// A PHP service with planted bugs. It keeps orders in PostgreSQL.

function database(): PgSql\Connection
{
    return pg_pconnect('host=/run/postgresql user=www');
}

function rows(PgSql\Result $result): string
{
    return implode("\n", pg_fetch_all_columns($result));
}

function store_order(): string
{
    $values = [$_POST['id'], $_POST['token'], $_POST['body']];
    pg_query_params(database(), 'INSERT INTO secrets VALUES ($1, $2, $3)', $values);
    return 'stored';
}

function fetch_order(): string
{
    $values = [$_GET['id'], $_GET['token']];
    return rows(pg_query_params(database(), 'SELECT body FROM secrets WHERE id = $1 AND token = $2', $values));
}

function describe(string $literal): string
{
    return rows(pg_query(database(), "SELECT description FROM items WHERE name = $literal"));
}

$name = $_GET['name'] ?? '';
echo match ($_SERVER['REQUEST_METHOD'] . ' ' . $_SERVER['DOCUMENT_URI']) {
    'POST /php/order' => store_order(),
    'GET /php/order' => fetch_order(),
    'GET /php/find' => describe(pg_escape_literal(database(), $name)),
    'GET /php/quote' => shell_exec('echo hello ' . escapeshellarg($name)),
    'POST /php/echo' => $_POST['body'],
    // Planted bugs: SQL injection, path traversal and command injection.
    'GET /php/search' => describe("'$name'"),
    'GET /php/page' => file_get_contents("/srv/pages/$name"),
    'GET /php/greet' => shell_exec("echo hello $name"),
};
