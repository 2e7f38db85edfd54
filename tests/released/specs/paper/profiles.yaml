quick: {description: tiny runs, stand_in_bases: 1e6, rules: {}}
