package shop;

import com.sun.net.httpserver.HttpServer;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;

/**
 * Takes a request a line on standard input, through JNI and back, or as a path over HTTP.
 * It first prints its port, and then answers each request with what it knows of it.
 */
public final class Server {
    private static native String serve(String request);

    static String handle(String request) throws Exception {
        switch (request) {
            case "total": return "" + Cart.total(300);
            case "lock": return Prices.lookUp();
            case "collect": Heap.collect(); return "done";
            case "bystander": return Heap.workBeside(Heap::collect);
            case "dump": return Heap.workBeside(Heap::dumpThreads);
            case "sleep": Thread.sleep(30); return "done";
            case "plugins": return Plugins.runSome();
            case "resident": return Plugins.runResident();
            default: return "unknown";
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        Heap.fill();
        var http = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        http.setExecutor(Executors.newFixedThreadPool(2));
        http.createContext("/", exchange -> {
            try (exchange) {
                byte[] body = handle(exchange.getRequestURI().getPath().substring(1)).getBytes();
                exchange.sendResponseHeaders(200, body.length);
                exchange.getResponseBody().write(body);
            } catch (Exception error) {
                error.printStackTrace();
            }
        });
        http.start();
        System.out.println(http.getAddress().getPort());
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; )
            System.out.println(serve(line));
        System.exit(0);
    }
}
