experiments:
  const: {spec: ../fit.yaml}
  er: {spec: ../forecast.yaml}
targets:
  table1: {title: Estimates, draw: estimates, runs: [const.match, const.anneal]}
  fig1: {title: Statistics, draw: statistics, runs: [const.anneal, const.fastsimcoal]}
  fig2: {title: Forecasts, draw: er-fig4, runs: [er.state-space]}
