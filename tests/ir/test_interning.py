import weakref

from isotach.ir import Expr, build, expr


def chain(name, length):
    node = build.var(name, "float64")
    for _ in range(length):
        node = Expr("neg", "float64", (node,))
    return node


def test_nodes_in_use_keep_their_identity_while_the_others_are_freed():
    kept = chain("kept", 100)
    dropped = chain("dropped", 5000)
    leaf = weakref.ref(build.var("dropped", "float64"))
    del dropped
    for number in range(expr._sweep_at + 1):
        build.var(f"passing{number}")
    assert leaf() is None
    assert chain("kept", 100) is kept
    assert chain("dropped", 3) is chain("dropped", 3)
