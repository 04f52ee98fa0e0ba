import java.util.Arrays;

/** Loops that the JVM's compiler turns into vector instructions. */
public class Waves {
    public static void main(String[] arguments) {
        float[] heights = new float[4096];
        float[] speeds = new float[4096];
        for (int i = 0; i < heights.length; i++) {
            heights[i] = (float) StrictMath.sin(i);
        }
        for (int round = 0; round < 1_000_000; round++) {
            step(heights, speeds);
        }
        System.out.println(Arrays.hashCode(heights));
    }

    private static void step(float[] heights, float[] speeds) {
        for (int i = 0; i < heights.length; i++) {
            speeds[i] -= heights[i] * 0.01f;
            heights[i] += speeds[i] * 0.01f;
        }
    }
}
