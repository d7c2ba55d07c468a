"""Print the requirements of the named extras in setup.cfg, one a line. With no name, print dxonnx's own."""

import configparser
import sys
from pathlib import Path

setup = configparser.ConfigParser()
setup.read(Path(__file__).parents[1] / "setup.cfg")
groups = [setup["options.extras_require"][extra] for extra in sys.argv[1:]]
for group in groups or [setup["options"]["install_requires"]]:
    print(group.strip())
