package example;

import java.nio.ByteBuffer;

/**
 * Classifies a camera's frames with a model that tnncc compiled. With CameraX:
 *
 * <pre>
 * AssetFileDescriptor asset = getAssets().openFd("weights.bin");  // which needs noCompress "bin" in build.gradle
 * FileChannel file = asset.createInputStream().getChannel();
 * Classifier classifier = new Classifier(file.map(READ_ONLY, asset.getStartOffset(), asset.getLength()));
 *
 * analysis.setAnalyzer(executor, image -> {
 *     ImageProxy.PlaneProxy[] planes = image.getPlanes();
 *     float[] scores = classifier.classify(
 *         planes[0].getBuffer(), planes[1].getBuffer(), planes[2].getBuffer(), image.getWidth(), image.getHeight(),
 *         planes[0].getRowStride(), planes[1].getRowStride(), planes[1].getPixelStride(),
 *         image.getImageInfo().getRotationDegrees());
 *     image.close();
 * });
 * </pre>
 */
public final class Classifier implements AutoCloseable {
    static {
        System.loadLibrary("classifier_jni");
    }

    private final ByteBuffer weights; // the model may read them in place, so they must outlive it
    private long model;

    /** Every buffer that this class takes must be a direct one. */
    public Classifier(ByteBuffer weights) {
        this.weights = weights;
        model = create(weights);
    }

    /** The scores for a frame in YUV_420_888, which a turn of `rotation` degrees clockwise brings upright. */
    public synchronized float[] classify(
            ByteBuffer y, ByteBuffer u, ByteBuffer v, int width, int height, int lumaPitch, int chromaPitch,
            int chromaStep, int rotation) {
        return run(model, y, u, v, width, height, lumaPitch, chromaPitch, chromaStep, rotation);
    }

    @Override
    public synchronized void close() {
        destroy(model);
        model = 0;
    }

    private static native long create(ByteBuffer weights);

    private static native float[] run(
            long model, ByteBuffer y, ByteBuffer u, ByteBuffer v, int width, int height, int lumaPitch,
            int chromaPitch, int chromaStep, int rotation);

    private static native void destroy(long model);
}
