"""OpenCV DNN as a measured target: `eqsat-opt model.onnx --runtime own_runtime:OpenCV`."""

import cv2
import onnx

from eqsat_opt.extend import Runtime


class OpenCV(Runtime):
    version = cv2.__version__

    def load(self, path, target):
        cv2.setNumThreads(target.threads or -1)
        net = cv2.dnn.readNetFromONNX(str(path))
        outputs = [output.name for output in onnx.load(path, load_external_data=False).graph.output]

        def run(feeds):
            for name, array in feeds.items():
                net.setInput(array, name)
            return net.forward(outputs)

        return run
