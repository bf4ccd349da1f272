"""The built-in task kinds. Each module here is one whole kind, and is found and imported by `nlpmt.catalogue`.

This file imports none of them, since `nlpmt report` reads `shared` without torch.
"""
