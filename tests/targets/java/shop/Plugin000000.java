package shop;

import java.util.function.LongUnaryOperator;

public final class Plugin000000 implements LongUnaryOperator {
    @Override
    public long applyAsLong(long seed) {
        for (int round = 0; round < 2000; round++)
            seed = seed * 31 + (seed >>> 7);
        return seed;
    }
}
