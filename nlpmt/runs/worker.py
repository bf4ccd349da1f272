"""What each worker process of `ddp` runs."""

from nlpmt.parallel.launch import serve
from nlpmt.runs.entry import run

if __name__ == "__main__":
    serve(run)
