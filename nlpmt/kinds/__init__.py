"""The kinds of task. A kind supplies tokenisation, a head, metrics and predictions; a task adds data and labels."""
