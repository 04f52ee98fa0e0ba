"""The examples of docs/reference/api/python.md, as one script: each block is followed by what it prints."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import reprise

CHECKOUT = Path(__file__).parents[2]


class Examples(unittest.TestCase):
    def test_the_package_is_an_installed_one(self) -> None:
        self.assertTrue(Path(reprise.__file__).is_relative_to(sys.prefix))
        self.assertFalse(Path(sys.prefix).is_relative_to(CHECKOUT))

    def test_they_print_what_the_page_says(self) -> None:
        page = (CHECKOUT / "docs/reference/api/python.md").read_text()
        script, expected = (
            "".join(re.findall(f"```{kind}\n(.*?)```", page, re.S)) for kind in ("python", "text")
        )
        self.assertIn("reprise.record", script)
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-W", "error", "-c", script]
            ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        self.assertEqual((ran.stderr, ran.stdout), ("", expected))
