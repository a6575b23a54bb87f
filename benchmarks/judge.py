"""The worker process that judges answers, apart from any peer, since SymPy may need a time limit too."""

from typing import Any

from benchmarks import measures
from benchmarks.problems import read, width
from benchmarks.process import serve


def judge(request: dict[str, Any]) -> dict[str, Any]:
    problem = request["problem"]
    answer = [read(text, width(problem)) for text in request["answer"]]
    if request["measure"] == "numerical":
        return measures.numerical(problem, answer, request["runs"], request["noise"])
    test = measures.exact_form if request["measure"] == "form" else measures.symbolic_solution
    return {request["measure"]: test(problem, answer)}


if __name__ == "__main__":
    serve(judge)
