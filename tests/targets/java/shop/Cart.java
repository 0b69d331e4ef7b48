package shop;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

final class Cart {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

    /** Runs for that long on the CPU. */
    static long total(int milliseconds) {
        long sum = 1, end = THREADS.getCurrentThreadCpuTime() + milliseconds * 1_000_000L;
        while (THREADS.getCurrentThreadCpuTime() < end)
            for (int item = 0; item < 200; item++)
                sum = price(sum);
        return sum;
    }

    static long price(long seed) {
        return discount(seed) + 1;
    }

    /** Small enough to be inlined. */
    static long discount(long seed) {
        for (long round = 0; round < 500 + (seed & 1); round++)
            seed = seed * 31 + (seed >>> 7);
        return seed;
    }
}
