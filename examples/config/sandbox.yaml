# podsteward's configuration for the guides. docs/configuration.md has every key.
gang:
  preemption: true  # A team may take back GPUs that another has borrowed.
mesh:
  consulAddress: http://10.77.0.1:8500  # The sandbox's Consul, when its nodes are real.
  consulImage: local.test/consul:1
  transparentProxy: false
