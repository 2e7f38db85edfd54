"""Wrote the files beside it. It needs commit 3d7aaae's popgen, and a scratch folder with a copy of specs/."""

import shutil
from pathlib import Path

import popgen
from popgen import paper_plan
from popgen.paper_draw import draw
from popgen.paper_peers import peer

FOLDERS = {
    "const.match": "match",
    "const.anneal": "anneal",
    "const.fastsimcoal": "peer",
    "er.state-space": "forecast",
}
COMMANDS = {"fit": popgen.fit, "forecast": popgen.forecast, "paper peer": peer}

paper_plan.Job.folder = property(lambda job: Path(FOLDERS[job.spec.parent.name.rpartition("-")[0]]))
plan = paper_plan.make_plan(["paper"])
for (job,) in plan.jobs.values():
    COMMANDS[job.command](job.spec, out=job.folder, cache="prepared", threads=1)
for drawing in plan.drawings:
    draw(drawing.file)
popgen.forecast("specs/reads.yaml", out="results/reads", cache="prepared")
popgen.compare(["match", "anneal"], out="compare")
popgen.simulate("match", out="simulated.vcf", length=20_000, seed=3)
shutil.copytree("results/paper/drawings/quick", "drawings")
shutil.rmtree("results")
for pattern in ("*/report.html", "*/discriminator.keras", "*/.lock", "prepared/.*.lock"):
    for path in Path().glob(pattern):
        path.unlink()
