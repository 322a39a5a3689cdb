// Makes the file `ready`, waits for `go`, has much code compiled, makes `done`, and waits for `end`.
import java.io.File;

public class Survivor {
    static void await(String name) throws Exception {
        for (int i = 0; i < 3000 && !new File(name).exists(); i++) Thread.sleep(20);
    }

    public static void main(String[] arguments) throws Exception {
        new File("ready").createNewFile();
        await("go");
        for (int i = 0; i < 50000; i++) String.format("%d %s", i, i / 7.0).matches(".*7+");
        new File("done").createNewFile();
        await("end");
    }
}
