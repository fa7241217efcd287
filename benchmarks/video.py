"""The resident memory of `fewsight classify` over an hour of video: python -m benchmarks.video"""

import json
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import psutil
from PIL import Image

from tests.videos import write_video

_SIZE, _RATE, _SECONDS = (640, 360), 2, 3600


def main() -> None:
    fewsight = Path(sys.executable).with_name("fewsight")
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([fewsight, "example", scratch], check=True, capture_output=True)
        stills = [Image.open(path).convert("RGB").resize(_SIZE) for path in Path(scratch).glob("queries/*")]
        frames = islice(cycle(stills), _RATE * _SECONDS)
        clip = write_video(Path(scratch, "hour.mp4"), frames, _RATE, preset="ultrafast")
        command = [fewsight, "classify", f"{scratch}/support", clip, "--format=jsonl", "--checkpoint=fast"]
        with subprocess.Popen([*command, *sys.argv[1:]], stdout=subprocess.PIPE) as child:
            for line in child.stdout or ():
                if (minute := json.loads(line)["time"] / 60) in (5, 15, 30, 45, 58):
                    print(f"minute {minute:.0f}: {psutil.Process(child.pid).memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
