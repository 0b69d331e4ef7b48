package shop;

final class Heap {
    private static Object[] live;

    static void fill() {
        for (int count = 0; count < 400_000; count++)
            live = new Object[] {live};
    }

    static void collect() {
        System.gc();
    }

    static void dumpThreads() {
        for (int count = 0; count < 300; count++)
            Thread.getAllStackTraces();
    }

    /** Runs Java code for as long as another thread takes over the job. */
    static String workBeside(Runnable job) {
        Thread other = new Thread(job, "janitor");
        other.start();
        long sum = 0;
        while (other.isAlive())
            sum = Cart.price(sum);
        return "" + sum;
    }
}
