/** Makes the JVM take the SIGSEGVs that it handles itself, and start a child. */
public class Faults {
    static int depth(int calls) {
        return depth(calls + 1) + 1;
    }

    public static void main(String[] arguments) throws Exception {
        int caught = 0;
        for (int i = 0; i < 1_000_000; i++) {
            String text = i % 1000 == 0 ? null : "text";
            try {
                text.length();
            } catch (NullPointerException expected) {
                caught++;
            }
        }
        System.out.println("null " + caught);
        try {
            depth(0);
        } catch (StackOverflowError expected) {
            System.out.println("overflow");
        }
        System.gc();
        System.out.println("child " + new ProcessBuilder("sh", "-c", "exit 7").start().waitFor());
    }
}
