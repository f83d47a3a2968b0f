"""What `check` and a load say of a repository's files."""

import os
import subprocess

from conftest import eventually
from repositories import ONE, VECTORS

LABELLED = VECTORS.replace('name: "y"', 'name: "y" label_filename: "labels.txt"')


def test_check_and_the_load_name_each_file_and_the_sound_models_serve(repository):
    root = repository.root
    repository.add("legacy", config=("# Saved on an old Mac.\n" + LABELLED).replace("\n", "\r"))
    (root / "legacy/labels.txt").write_text("ant\nbée\n", "cp1252")
    (root / "legacy/02").mkdir()
    repository.add("misnamed")
    (root / "misnamed/config.pbtxt").rename(root / "misnamed/config.pbtxt.txt")
    source = repository.add("piped") / "model.py"
    source.unlink()
    os.mkfifo(source)
    (root / "unmounted").symlink_to("gone")

    check = subprocess.run(repository.command("check"), capture_output=True, text=True, timeout=120)
    assert check.returncode == 1 and "legacy: ok" in check.stdout
    assert repository.serve("legacy", "--exit-on-error=false").call(ONE)["y"].tolist() == [1]
    eventually(lambda: repository.log().count("model failed to load") == 2)
    for said in (check.stdout + check.stderr, repository.log()):
        said = said.replace('\\"', '"')  # as a log quotes
        assert 'legacy/labels.txt": line 2' in said and "is not UTF-8; save the file as UTF-8" in said
        assert 'legacy/02" is not served' in said
        assert 'misnamed/config.pbtxt.txt" is not read' in said
        assert 'piped/1/model.py" is a pipe' in said
        assert 'unmounted" is a link to "gone"' in said
    (failure,) = (line for line in repository.log().splitlines() if "failed to load model=misnamed" in line)
    assert "config.pbtxt.txt" in failure
