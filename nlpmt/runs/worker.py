"""The entry point of each worker process of `ddp`."""

from nlpmt.parallel.launch import serve
from nlpmt.runs.entry import run

if __name__ == "__main__":
    serve(run)
