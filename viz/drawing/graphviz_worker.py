"""The process that runs Graphviz, which would hold the server's GIL for a whole layout.

It is run as a script and imports nothing of passlens, so it starts quickly. It ends when its
standard input closes, so it cannot outlive its parent.
"""

from __future__ import annotations

import faulthandler
import json
import sys


def serve() -> None:
    """Answer each JSON line with a length, on a line, and that many bytes."""
    import pygraphviz

    for line in sys.stdin.buffer:
        source, program, form, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # Its timer needs no GIL.
        graph = pygraphviz.AGraph(string=source)
        result = graph.draw(format=form, prog=program)
        graph.close()
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(b"%d\n%b" % (len(result), result))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
