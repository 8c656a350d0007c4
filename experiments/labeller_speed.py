"""How many reports does the labeller read in a second of CPU time?"""

import random
import textwrap
import time

import tyro

from lagrange_consistency.data.mimic import label_report

HEADER = """\
                                 FINAL REPORT
 EXAMINATION:  CHEST (PORTABLE AP)

 INDICATION:  ___ year old with heart failure and dyspnea  // evaluate for edema

 COMPARISON:  Chest radiograph from ___.
"""
EDEMA_SENTENCES = (
    "There is mild pulmonary vascular congestion without overt pulmonary edema.",
    "No focal airspace opacity, pleural effusion or pulmonary edema is seen.",
    "Kerley B lines and peribronchial cuffing are new since the prior study.",
    "The previously seen interstitial edema has resolved.",
    "Bibasilar parenchymal opacities may reflect atelectasis, but alveolar edema cannot be excluded.",
    "The pulmonary vasculature is engorged and there is prominence of the hila.",
    "No significant change in the diffuse interstitial abnormality.",
)
OTHER_SENTENCES = (
    "The cardiac silhouette is moderately enlarged, and the mediastinal contours are stable.",
    "A right internal jugular catheter ends in the mid superior vena cava.",
    "Small bilateral pleural effusions are unchanged.",
    "There is no pneumothorax.",
    "Median sternotomy wires are intact.",
    "Lung volumes are low, with linear atelectasis at the left base.",
    "Degenerative changes are noted in the thoracic spine.",
)


def made_up_report(rng: random.Random) -> str:
    """Return eight sentences, of which three bear on edema, wrapped as in MIMIC-CXR."""
    *findings, impression = rng.sample(OTHER_SENTENCES, 5) + rng.sample(EDEMA_SENTENCES, 3)
    sections = (f"FINDINGS:  {'  '.join(findings)}", f"IMPRESSION:  {impression}")
    return HEADER + "".join(f"\n{textwrap.indent(textwrap.fill(text, 78), ' ')}\n" for text in sections)


def main(reports: int = 5000, seed: int = 0) -> None:
    """Time the labeller on made-up reports."""
    rng = random.Random(seed)
    texts = [made_up_report(rng) for _ in range(max(reports, 1))]
    start = time.process_time()
    for text in texts:
        label_report(text).cells()
    seconds = time.process_time() - start
    length = sum(map(len, texts)) / len(texts)
    print(
        f"{len(texts) / seconds:,.0f} reports a second ({len(texts):,} made up, of {length:.0f} characters)"
    )


if __name__ == "__main__":
    tyro.cli(main)
