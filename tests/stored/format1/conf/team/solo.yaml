leader: boss
members:
  boss: {plugins: none}
