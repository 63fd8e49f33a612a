"""Operators made from text."""

import runpy

HEADER = "from isotach.mesh import *\nfrom tests.mesh.meshes import *\n"


def operator_from(folder, parameters, lines, helpers=""):
    path = folder / f"generated_{len(list(folder.glob('*.py')))}.py"
    body = "".join(f"    {line}\n" for line in lines)
    path.write_text(f"{HEADER}{helpers}@field_operator\ndef operator({parameters}):\n{body}")
    return runpy.run_path(str(path))["operator"]
