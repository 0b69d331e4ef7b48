import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.util.concurrent.Executors;
import java.util.zip.CRC32;

public class Shop {
    static void serve(HttpExchange exchange) throws IOException {
        String path = exchange.getRequestURI().getPath();
        if (path.startsWith("/downstream/")) {
            URI service = URI.create("http://127.0.0.1:" + System.getenv("DOWNSTREAM") + "/");
            try (var answer = service.toURL().openStream()) {
                answer.readAllBytes();
            }
        } else if (path.startsWith("/burn/")) {
            for (long end = System.nanoTime() + 100_000_000; System.nanoTime() < end; ) {
                new CRC32().update(new byte[4000]);
            }
        }
        exchange.sendResponseHeaders(200, 2);
        try (var body = exchange.getResponseBody()) {
            body.write("ok".getBytes());
        }
    }

    public static void main(String[] arguments) throws IOException {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        HttpServer server = HttpServer.create(address, 0);
        server.createContext("/", Shop::serve);
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.start();
    }
}
