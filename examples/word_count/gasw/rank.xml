<description>
  <executable name="rank.sh">
    <access type="LFN"/>
    <value value="/bin/rank.sh"/>
    <retrycount value="1"/>
    <input name="words" option="no1"><access type="LFN"/></input>
    <input name="count" option="no2"/>
    <output name="ranking" option="no3">
      <template value="$dir1/$na1.top$na2" strip-extensions=".words"/>
      <access type="LFN"/>
    </output>
  </executable>
</description>
