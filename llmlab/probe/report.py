"""What `lab.probe()` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING

from llmlab.probe.trials import Finding
from llmlab.views.html import render

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class ProbeReport:
    """A verdict for each parameter, with its evidence: `report["top_k"].verdict`, `.verdicts` or `.frame`."""

    findings: Sequence[Finding]
    name: str

    @property
    def verdicts(self) -> dict[str, str]:
        return {finding.parameter: finding.verdict for finding in self}

    @property
    def requests(self) -> int:
        return sum(finding.requests for finding in self)

    @property
    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns = [field.name for field in fields(Finding)]
        return pd.DataFrame([asdict(finding) for finding in self], columns=columns).set_index("parameter")

    def __getitem__(self, parameter: str) -> Finding:
        return {finding.parameter: finding for finding in self}[parameter]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __repr__(self) -> str:
        width = max((len(finding.parameter) for finding in self), default=0)
        lines = (f"{finding.parameter:{width}}  {finding.verdict:12}  {finding.evidence}" for finding in self)
        return "\n".join([f"Probe of {self.name}, {self.requests} requests", *lines])

    def _repr_html_(self) -> str:
        return render("probe/report", report=self)
