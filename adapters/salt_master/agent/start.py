"""The agent's first lines, which load its modules from stdin. Nothing of the agent is stored on the master."""

import json
import sys
import types

# A folder named `salt` in the current one must not be taken for Salt.
sys.path = [folder for folder in sys.path if folder]
for name, source in json.loads(sys.stdin.buffer.readline()).items():
    sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
sys.modules["tfleet_main"].main()
