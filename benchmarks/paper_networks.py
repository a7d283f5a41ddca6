"""Write the paper's B03 and E03 as untrained int8 bundles, to time. The work does not depend on the weights.

python benchmarks/paper_networks.py FOLDER
"""

import sys
from pathlib import Path

from tinamou.model.bundle import ModelClass, Pooling
from tinamou.model.frontends import Mel
from tinamou.model.timing import noise_segment
from tinamou_tools.bundles.packing import write_bundle
from tinamou_tools.training.architectures import build_network
from tinamou_tools.training.conversion import to_tflite

if __name__ == "__main__":
    classes = [ModelClass(name=f"class {output}", output=output) for output in range(20)]
    samples = [one.values for one in Mel().inputs(noise_segment())]
    for name in "B03", "E03":
        network = to_tflite(build_network(name, len(classes), Mel().bands), len(classes), samples)
        folder, pooling = Path(sys.argv[1], name), Pooling(kind="mean")
        write_bundle(folder, network, front_end=Mel(), pooling=pooling, classes=classes, provenance={})
