"""The look that the experiments' figures share."""

BLACK, GREY, ORANGE, RED = "#222222", "#999999", "#E69F00", "#D55E00"
GREEN, BLUE, LIGHT_BLUE, PINK = "#009E73", "#0072B2", "#56B4E9", "#CC79A7"

STYLE = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "legend.frameon": False,
    "savefig.dpi": 150,
}
