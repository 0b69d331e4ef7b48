package shop;

import java.util.concurrent.CountDownLatch;

final class Prices {
    private static final Object TABLE = new Object();

    static String lookUp() throws InterruptedException {
        var held = new CountDownLatch(1);
        Thread asker = Thread.currentThread();
        new Thread(() -> rebuild(held, asker), "refresher").start();
        held.await();
        return read();
    }

    static String read() {
        synchronized (TABLE) {
            return "done";
        }
    }

    static void rebuild(CountDownLatch held, Thread asker) {
        synchronized (TABLE) {
            held.countDown();
            while (asker.getState() != Thread.State.BLOCKED)
                Thread.yield();
            Cart.total(120);
        }
    }
}
