"""The methods paragraph of a report, and the works that it cites."""

from .fit_summary import SCENARIO_WORDS, Result, listed, years

_WORKS = {
    "Baumdicker et al. 2022": (
        "Efficient ancestry and mutation simulation with msprime 1.0. Genetics 220: iyab229."
    ),
    "Gower et al. 2022": "Demes: a standard format for demographic models. Genetics 222: iyac131.",
    "Gutenkunst et al. 2009": (
        "Inferring the joint demographic history of multiple populations from multidimensional SNP "
        "frequency data. PLoS Genetics 5: e1000695."
    ),
    "Hudson 1983": (
        "Properties of a neutral allele model with intragenic recombination. Theoretical Population Biology"
        " 23: 183-201."
    ),
    "Li and Durbin 2011": (
        "Inference of human population history from individual whole-genome sequences. Nature 475: 493-496."
    ),
    "Marjoram and Wall 2006": 'Fast "coalescent" simulation. BMC Genetics 7: 16.',
    "Polanski and Kimmel 2003": (
        "New explicit expressions for relative frequencies of single-nucleotide polymorphisms with "
        "application to statistical inference on population growth. Genetics 165: 427-436."
    ),
    "Schiffels and Durbin 2014": (
        "Inferring human population size and separation history from multiple genome sequences. Nature "
        "Genetics 46: 919-925."
    ),
    "Wang et al. 2021": (
        "Automatic inference of demographic parameters using generative adversarial networks. Molecular "
        "Ecology Resources 21: 2689-2705."
    ),
}
_ENGINES = {
    "msprime": "msprime (Baumdicker et al. 2022)",
    "kernel": (
        "the coalescent with recombination (Hudson 1983) or, on long stretches, SMC' (Marjoram and Wall 2006)"
    ),
}


def _without_a_model(result: Result) -> list[str]:
    details = result.get("auto", {})
    if "scenario" in result:
        words = [
            f"Five scenarios ({listed(SCENARIO_WORDS.values())}), each with sizes that change, were fitted "
            f"to the folded joint site frequency spectrum, whose expectation came from a diffusion "
            f"(Gutenkunst et al. 2009).",
            "They were ranked by deviance, scaled for overdispersion, and the simplest that was not ruled "
            "out is reported.",
        ]
    else:
        words = [
            "Each population's size, constant within epochs, was fitted to its folded site frequency "
            "spectrum, whose expectation is exact (Polanski and Kimmel 2003)."
        ]
    if details.get("individuals_in_runs") or details.get("populations_in_runs"):
        words.append(
            "The spacing of heterozygous sites within individuals entered through the likelihood of PSMC' "
            "(Li and Durbin 2011; Schiffels and Durbin 2014)."
        )
    return [
        *words,
        "Log size had a heavy-tailed random-walk prior.",
        "Simulations corrected the expected spectrum for masks, missing calls and calling errors.",
        "The 95% bands and intervals are Laplace approximations, widened for overdispersion."
        if "scenario" in result
        else "The 95% band is from Gibbs sampling about the posterior's mode, widened by a sandwich "
        "covariance over blocks of the genome.",
    ]


def _with_a_model(result: Result) -> list[str]:
    if "match" in result:
        how = (
            f"by matching {result['match']['features']} summaries of the data with those of simulations. "
            f"The 95% intervals allow for the covariance of the summaries between blocks of the genome"
        )
    else:
        settings, account = result["provenance"]["spec"]["anneal"], result["anneal"]
        how = (
            "by simulated annealing against a convolutional discriminator (Wang et al. 2021), for "
            f"{account['iterations']} iterations of {settings['batches']} training batches"
            + f", as the best of {settings['runs']} runs"
            * (settings["runs"] > 1)
        )
        if not settings["as_published"]:
            how += (
                ". Unlike in that paper, the network's inputs were rescaled and its weights decayed, "
                "proposals were on each parameter's own scale and compared on fresh simulations, and runs "
                "were ranked by summary statistics"
            )
    return [
        f"The model {result['model']}, written in Demes (Gower et al. 2022), was fitted {how}.",
        f"Simulations used {_ENGINES[result['engine']]}.",
    ]


def methods(result: Result) -> tuple[str, list[str]]:
    """The paragraph, and its references."""
    data, version = result["data"], result["provenance"]["versions"]["popgen"]
    samples = listed(f"{count} haplotypes of {name}" for name, count in data["populations"].items())
    words = [
        f"Demographic history was inferred with popgen {version} from {data['snps']:,} "
        f"{'simulated ' * data['simulated']}SNPs in {samples.removesuffix(' of all')}"
        f"{', summed over populations that were each fitted alone' * ('by_population' in result)}.",
        *(_without_a_model if result["model"] == "auto" else _with_a_model)(result),
    ]
    if result["observation"]:
        words.append(f"Like the data, the simulations had {'; '.join(result['observation'])}.")
    if result["ancestral_size"]:
        words.append(
            "As the sequence length is unknown, sizes are relative to the oldest, N, and times count 2N "
            "generations."
        )
    elif mut := result["fixed"].get("mut"):
        generation = f", and a generation {factor:g} years" if (factor := years(result)) else ""
        words.append(f"The mutation rate was taken to be {mut:g} per base per generation{generation}.")
    text = " ".join(words)
    return text, [f"{work}. {source}" for work, source in _WORKS.items() if work in text]
