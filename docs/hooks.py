"""MkDocs hooks that generate the index page from the README, and one page per example."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    scripts = sorted(ROOT.glob("examples/*.py"))
    pages = {
        f"examples/{script.stem}.md": f"# {script.name}\n\n```python\n{script.read_text()}```"
        for script in scripts
    }
    pages["examples.md"] = "# Examples\n\n" + "".join(
        f"- [{script.name}](examples/{script.stem}.md)\n" for script in scripts
    )
    readme = (ROOT / "README.md").read_text()
    pages["index.md"] = readme.replace("](docs/", "](").replace("](examples)", "](examples.md)")
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((?:\.\./)?(examples/\w+)\.py\)", r"](\1.md)", markdown)
