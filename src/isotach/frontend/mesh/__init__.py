"""The front end for field operators on unstructured meshes. `isotach.mesh` is its public face.

A call goes through these modules in turn:

| Module | Its job |
|---|---|
| `arguments`, `inline` | describe the arguments of a call from Python, or from inside a program |
| `interpreter`, `operations` | run the definition on symbolic values, which builds a `graph` of fields |
| `placement` | choose the fields that get a temporary |
| `guards` | find the reads that a choice guards, which may leave their field |
| `prints` | turn each `print` into an assignment to temporaries, and a host call |
| `lowering`, `needs` | work back from the outputs to the range that each needs, and emit checks and stores |
"""
