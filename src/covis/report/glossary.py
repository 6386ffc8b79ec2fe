"""A line on each column of the score and compare reports."""

from collections.abc import Iterable

_LINES = {
    "Score": "The mean error between frames, once one rigid scene has been fitted to each pair.",
    "MEt3R": "The distance between the frames' DINO features, once MASt3R has aligned them.",
    "Rank": "One more than the number of methods that are better in a paired test. = marks a tie.",
    "95% interval": "Where the score would likely lie with other inputs of the same kind.",
    "Failures": "Clips that are missing, broken, blank, frozen or flat. Each counts as 1.",
    "Matched only": "The score without the unmatched pairs.",
    "Pairs": "How many pairs of frames were compared.",
    "Faults": "Pairs that are unmatched, or far worse than the clip's others or than real footage.",
    "Unmatched": "Pairs that no rigid scene explains: a cut, a collapse, a blank, or too wide a step.",
    "Static": "Pairs in which the view did not move. They prove nothing, and are left out.",
    "Motion": "How far the picture moves within a pair. Between photos, wider steps score worse.",
    "Parallax": "How much of that motion shows depth. Near 0, the clip could be a pan over one picture.",
    "Travel": "How far the view moves in all. A clip that hardly moves is easy to keep consistent.",
    "Revisit": "The score between two visits to the same view: whether the scene is remembered.",
    "Colour drift": "The change of mean colour between those visits, in ΔE. About 2 can be seen.",
    "Rotation": "The mean angle between the requested camera and the one that the frames show.",
    "RotErr": "That angle in radians, summed over the frames.",
    "TransErr": "The distance between the requested and the shown positions, summed over the frames.",
    "CamMC": "Both errors together, summed over the frames.",
    "SED": "How far matches lie from where the requested cameras allow them, in pixels.",
    "TSED": "The share of pairs whose matches lie close enough to that.",
}
_QUALITY = "A measure of image quality. The distances are from the real footage."


def explained(titles: Iterable[str]) -> dict[str, str]:
    """A title may end in a unit or an arrow. Those that are not listed are the measures of quality."""
    return {
        title: next((line for name, line in _LINES.items() if title.startswith(name)), _QUALITY) for title in titles
    }
