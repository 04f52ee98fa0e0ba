// A Java service with planted bugs. It keeps entries in PostgreSQL, and uploads in files.

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URLDecoder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.Executors;

public final class Ledger {
    private static Connection database;

    public static void main(String[] arguments) throws IOException, SQLException {
        database = DriverManager.getConnection(
                "jdbc:postgresql://127.0.0.1/www?user=www&sslmode=disable&connectTimeout=0");
        HttpServer server = HttpServer.create(new InetSocketAddress(8080), 0);
        server.createContext("/", Ledger::serve);
        server.setExecutor(Executors.newFixedThreadPool(3));
        server.start();
    }

    private static void serve(HttpExchange exchange) throws IOException {
        String route = exchange.getRequestMethod() + " " + exchange.getRequestURI().getPath();
        String form = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
        int status = 200;
        byte[] reply;
        try {
            reply = answer(route, fields(form + "&" + exchange.getRequestURI().getRawQuery())).getBytes(UTF_8);
        } catch (IOException | SQLException error) {
            status = 500;
            reply = error.toString().getBytes(UTF_8);
        }
        exchange.sendResponseHeaders(status, reply.length);
        exchange.getResponseBody().write(reply);
        exchange.close();
    }

    private static String answer(String route, Map<String, String> fields) throws IOException, SQLException {
        String id = fields.get("id");
        String token = fields.get("token");
        String name = fields.get("name");
        switch (route) {
            case "POST /entry":
                return query("INSERT INTO secrets VALUES (?, ?, ?) RETURNING 'stored'", id, token, fields.get("body"));
            case "GET /entry":
                return query("SELECT body FROM secrets WHERE id = ? AND token = ?", id, token);
            case "POST /upload":
                Files.writeString(upload(id, "token"), token);
                Files.writeString(upload(id, "body"), fields.get("body"));
                return "stored";
            case "GET /upload":
                boolean isOwner = Files.readString(upload(id, "token")).equals(token);
                return isOwner ? Files.readString(upload(id, "body")) : "refused";
            case "GET /find":
                return query("SELECT description FROM items WHERE name = ?", name);
            case "GET /search":
                // Planted bug: SQL injection.
                return query("SELECT description FROM items WHERE name = '" + name + "'");
            case "GET /page":
                // Planted bug: path traversal.
                byte[] contents = Files.readAllBytes(Path.of("/srv/pages", name));
                boolean isEncoded = "base64".equals(fields.get("as"));
                return isEncoded ? Base64.getEncoder().encodeToString(contents) : new String(contents, UTF_8);
            default:
                throw new IOException("no such route");
        }
    }

    private static Path upload(String id, String part) throws IOException {
        if (id.contains("/")) {
            throw new IOException("bad id");
        }
        return Path.of("/srv/uploads", id + "." + part);
    }

    private static synchronized String query(String sql, String... values) throws SQLException {
        try (PreparedStatement statement = database.prepareStatement(sql)) {
            for (int index = 0; index < values.length; index++) {
                statement.setString(index + 1, values[index]);
            }
            ResultSet rows = statement.executeQuery();
            StringJoiner text = new StringJoiner("\n");
            while (rows.next()) {
                text.add(rows.getString(1));
            }
            return text.toString();
        }
    }

    private static Map<String, String> fields(String encoded) {
        Map<String, String> fields = new HashMap<>();
        for (String field : encoded.split("&")) {
            String[] parts = field.split("=", 2);
            if (parts.length == 2) {
                fields.put(parts[0], URLDecoder.decode(parts[1], UTF_8));
            }
        }
        return fields;
    }
}
