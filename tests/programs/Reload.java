import java.lang.invoke.MethodHandles;
import java.util.function.LongUnaryOperator;

// Compiles and drops class after class, so that the JVM frees code and uses its addresses again.
// The thread Early runs only the class Early, and then the thread Late only the class Late.
public class Reload {
    public static class Early implements LongUnaryOperator {
        public long applyAsLong(long x) {
            for (int i = 0; i < 1000; i++) x = (x * 31 + i) % 1009; // The hot line.
            return x;
        }
    }

    public static class Late implements LongUnaryOperator {
        public long applyAsLong(long x) {
            for (int i = 0; i < 1000; i++) x = (x * 33 + i) % 1013;
            return x;
        }
    }

    static void run(String name) throws Exception {
        byte[] bytes = Reload.class.getResourceAsStream("Reload$" + name + ".class").readAllBytes();
        for (int round = 0; round < 40; round++) {
            Class<?> type = MethodHandles.lookup().defineHiddenClass(bytes, true).lookupClass();
            var operator = (LongUnaryOperator) type.getConstructor().newInstance();
            long x = 0;
            for (int i = 0; i < 2500; i++) x = operator.applyAsLong(x);
            System.gc();
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (String name : new String[] {"Early", "Late"}) {
            Thread thread = new Thread(() -> {
                try {
                    run(name);
                } catch (Exception error) {
                    throw new RuntimeException(error);
                }
            }, name);
            thread.start();
            thread.join();
        }
        Runtime.getRuntime().halt(3); // No hook runs, as in a JVM that is killed.
    }
}
