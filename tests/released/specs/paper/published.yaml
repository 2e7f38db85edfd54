# Made up: the truth of the simulation.
const: {fastsimcoal: {Ne: 7000}}
