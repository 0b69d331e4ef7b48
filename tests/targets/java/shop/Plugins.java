package shop;

import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.function.LongUnaryOperator;

/** Makes classes that differ only in name, so that each takes the place of one that was unloaded. */
final class Plugins extends ClassLoader {
    private static int made;
    private static LongUnaryOperator resident;

    /** Gives the name of each class that ran, and from when to when. */
    static String runSome() throws Exception {
        var log = new StringBuilder();
        for (int count = 0; count < 3; count++) {
            System.gc();
            String name = "Plugin" + (100_000 + ++made);
            long start = now();
            run(load(name));
            log.append("shop.").append(name).append(' ').append(start).append(' ');
            log.append(now()).append(' ');
        }
        return log.toString();
    }

    /** Runs a class that stays, and then has another unloaded. */
    static String runResident() throws Exception {
        if (resident == null)
            resident = load("Plugin200000");
        run(resident);
        load("Plugin300000");
        System.gc();
        return "done";
    }

    private static LongUnaryOperator load(String name) throws Exception {
        byte[] code;
        try (var template = Plugins.class.getResourceAsStream("Plugin000000.class")) {
            code = new String(template.readAllBytes(), StandardCharsets.ISO_8859_1)
                .replace("Plugin000000", name).getBytes(StandardCharsets.ISO_8859_1);
        }
        Class<?> loaded = new Plugins().defineClass(null, code, 0, code.length);
        return (LongUnaryOperator) loaded.getConstructor().newInstance();
    }

    private static void run(LongUnaryOperator plugin) {
        for (long end = System.nanoTime() + 30_000_000, sum = 0; System.nanoTime() < end; )
            sum = plugin.applyAsLong(sum);
    }

    private static long now() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000_000 + now.getNano();
    }
}
