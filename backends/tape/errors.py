class TapeError(TypeError):
    """Something that the tape cannot follow. The two halves of the message are kept apart for other wordings."""

    def __init__(self, problem: str, remedy: str, detail: str = "") -> None:
        super().__init__(problem, remedy, detail)
        self.problem, self.remedy, self._detail = problem, remedy, detail

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.problem, self._detail, self.remedy)))
